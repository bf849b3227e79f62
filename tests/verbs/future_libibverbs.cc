// Stands in for a release of libibverbs with a private ABI that the provider has never met.
#include <cstdio>

#pragma GCC visibility push(default)
extern "C" {
void verbs_register_driver_98(const void*) { std::puts("a driver registered"); }
void _verbs_init_and_alloc_context() {}
void verbs_set_ops() {}
void verbs_uninit_context() {}
void ibv_close_device() {}
void ibv_query_port() {}
void ibv_qp_to_qp_ex() {}
}
#pragma GCC visibility pop
