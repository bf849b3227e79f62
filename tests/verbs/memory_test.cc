// On-demand paging, device memory, null MRs, parent domains and ibv_reg_mr_ex.
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "tests/verbs/fixture.h"

namespace softrvt::verbs_test {
namespace {

constexpr int kOnDemand = kAllAccess | IBV_ACCESS_ON_DEMAND;
constexpr uint32_t kLong = 600'000;  // enough for TID RDMA

uint64_t AddressOf(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

class Memory : public Verbs {
 protected:
  static uint8_t* Map(int rights, void* at = nullptr) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0);
    return static_cast<uint8_t*>(mmap(at, kHalf, rights, flags, -1, 0));
  }

  ibv_wc_status WriteTo(uint64_t address, uint32_t rkey, uint32_t length) {
    ibv_send_wr wr = Request(IBV_WR_RDMA_WRITE, length);
    wr.wr.rdma = {address, rkey};
    return Execute(a, wr);
  }

  int Advise(ibv_advise_mr_advice advice, const ibv_mr* region, const void* start,
             uint32_t length) {
    ibv_sge range = {AddressOf(start), length, region->lkey};
    return ibv_advise_mr(pd, advice, IBV_ADVISE_MR_FLAG_FLUSH, &range, 1);
  }

  ibv_dm* NewDm(size_t length) {
    ibv_alloc_dm_attr wanted = {.length = length};
    return ibv_alloc_dm(context, &wanted);
  }

  ibv_device_attr_ex Extended() {
    ibv_device_attr_ex attributes = {};
    EXPECT_EQ(ibv_query_device_ex(context, nullptr, &attributes), 0);
    return attributes;
  }
};

TEST_F(Memory, AnOnDemandRegionFollowsItsAddresses) {
  uint8_t* pages = Map(PROT_NONE);
  const ibv_mr* region = ibv_reg_mr(pd, pages, kHalf, kOnDemand);
  ASSERT_NE(region, nullptr);
  ConnectPair();
  for (int mapping = 0; mapping < 2; ++mapping) {
    Map(PROT_READ | PROT_WRITE, pages);
    ASSERT_EQ(WriteTo(AddressOf(pages), region->rkey, kLong), IBV_WC_SUCCESS);
    EXPECT_EQ(std::memcmp(pages, source(), kLong), 0);
  }
  Map(PROT_NONE, pages);
  EXPECT_EQ(WriteTo(AddressOf(pages), region->rkey, 8), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Memory, AnImplicitRegionCoversWhatIsMappedLater) {
  ASSERT_TRUE(Extended().odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT);
  EXPECT_EQ(ErrnoIfNull(ibv_reg_mr(pd, nullptr, SIZE_MAX, kAllAccess)), EINVAL);
  EXPECT_EQ(ErrnoIfNull(ibv_reg_mr(pd, nullptr, SIZE_MAX, kOnDemand | IBV_ACCESS_HUGETLB)), EINVAL);
  mr = ibv_reg_mr(pd, nullptr, SIZE_MAX, kOnDemand);
  ASSERT_NE(mr, nullptr);
  ConnectPair();
  const uint8_t* pages = Map(PROT_READ | PROT_WRITE);
  ASSERT_EQ(WriteTo(AddressOf(pages), mr->rkey, kLong), IBV_WC_SUCCESS);
  EXPECT_EQ(std::memcmp(pages, source(), kLong), 0);
  for (const uint64_t nowhere : {uint64_t{8}, uint64_t{1} << 63}) {
    a = b = nullptr;
    ConnectPair();
    EXPECT_EQ(WriteTo(nowhere, mr->rkey, 8), IBV_WC_REM_ACCESS_ERR);
  }
}

TEST_F(Memory, ReregisteringKeepsARegionOnDemand) {
  ibv_mr* region = ibv_reg_mr(pd, source(), 8, kOnDemand);
  EXPECT_EQ(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, Map(PROT_NONE), 8, 0),
            0);
  EXPECT_NE(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kAllAccess), 0);
  EXPECT_EQ(errno, EFAULT);
}

TEST_F(Memory, AdviceBringsPagesIn) {
  uint8_t* pages = Map(PROT_READ | PROT_WRITE);
  if (madvise(Map(PROT_READ), 1, MADV_POPULATE_READ) != 0) GTEST_SKIP() << "before Linux 5.14";
  const auto is_resident = [&] {
    unsigned char state = 0;
    return mincore(pages, 1, &state) == 0 && (state & 1);
  };
  const ibv_mr* region = ibv_reg_mr(pd, pages, kHalf, kOnDemand);
  EXPECT_EQ(Advise(IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, region, pages + 1, 8), 0);
  EXPECT_FALSE(is_resident());
  EXPECT_EQ(Advise(IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, region, pages + 1, 8), 0);
  EXPECT_TRUE(is_resident());
}

TEST_F(Memory, AdviceIsChecked) {
  constexpr auto kRead = IBV_ADVISE_MR_ADVICE_PREFETCH;
  const ibv_mr* read_only = ibv_reg_mr(pd, source(), 64, IBV_ACCESS_ON_DEMAND);
  EXPECT_EQ(Advise(kRead, read_only, source(), 64), 0);
  EXPECT_EQ(Advise(kRead, read_only, source(), 65), EFAULT);
  EXPECT_EQ(Advise(IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, read_only, source(), 8), EPERM);
  EXPECT_EQ(Advise(kRead, mr, source(), 8), EINVAL);
  const ibv_mr unknown = {};
  EXPECT_EQ(Advise(kRead, &unknown, source(), 8), ENOENT);
  EXPECT_EQ(Advise(kRead, ibv_reg_mr(ibv_alloc_pd(context), source(), 8, kOnDemand), source(), 8),
            EPERM);
  uint8_t* hole = Map(PROT_NONE);
  EXPECT_EQ(Advise(kRead, ibv_reg_mr(pd, hole, 8, kOnDemand), hole, 8), EFAULT);
}

TEST_F(Memory, ANullRegionGivesZerosAndSwallowsWrites) {
  ibv_mr* null = ibv_alloc_null_mr(pd);
  ASSERT_NE(null, nullptr);
  EXPECT_EQ(null->length, SIZE_MAX);
  ConnectPair();
  for (const uint32_t length : {100U, kLong}) {
    std::fill_n(target(), kHalf, 7);
    ibv_send_wr wr = Request(IBV_WR_RDMA_WRITE, length);
    sge = {0, length, null->lkey};
    ASSERT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
    EXPECT_EQ(std::count(target(), target() + kHalf, 0), length);

    wr = Request(IBV_WR_RDMA_READ, length);
    sge.lkey = null->lkey;
    ASSERT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
    EXPECT_EQ(std::count(target(), target() + kHalf, 0), length) << "its address means nothing";
  }
  EXPECT_EQ(WriteTo(0, null->lkey, 8), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(ibv_rereg_mr(null, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 1),
            IBV_REREG_MR_ERR_INPUT);
  EXPECT_EQ(ibv_dereg_mr(null), 0);
}

TEST_F(Memory, DeviceMemoryTakesTransfersAndAtomics) {
  ibv_dm* dm = NewDm(8192);
  constexpr int kAccess = (kAllAccess & ~IBV_ACCESS_MW_BIND) | IBV_ACCESS_ZERO_BASED;
  ibv_mr* region = ibv_reg_dm_mr(pd, dm, 1024, 6000, kAccess);
  ASSERT_NE(region, nullptr);
  ConnectPair();
  ASSERT_EQ(WriteTo(8, region->rkey, 5000), IBV_WC_SUCCESS);
  ASSERT_EQ(ibv_memcpy_from_dm(target(), dm, 1024 + 8, 5000), 0);
  EXPECT_TRUE(Arrived(5000));

  uint64_t word = 40;
  ASSERT_EQ(ibv_memcpy_to_dm(dm, 1024, &word, sizeof word), 0);
  ibv_send_wr add = Request(IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof word);
  add.wr.atomic = {.remote_addr = 0, .compare_add = 2, .rkey = region->rkey};
  ASSERT_EQ(Execute(a, add), IBV_WC_SUCCESS);
  ASSERT_EQ(ibv_memcpy_from_dm(&word, dm, 1024, sizeof word), 0);
  EXPECT_EQ(word, 42U);

  EXPECT_EQ(WriteTo(5999, region->rkey, 2), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(ibv_free_dm(dm), EBUSY);
  EXPECT_EQ(ibv_dereg_mr(region), 0);
  EXPECT_EQ(ibv_free_dm(dm), 0);
}

TEST_F(Memory, DeviceMemoryIsScarceAndChecked) {
  const size_t all = Extended().max_dm_size;
  EXPECT_EQ(ErrnoIfNull(NewDm(all + 1)), EINVAL);
  ibv_dm* dm = NewDm(all);
  EXPECT_EQ(ErrnoIfNull(NewDm(1)), ENOMEM);
  EXPECT_EQ(ibv_memcpy_to_dm(dm, 2, source(), 4), EINVAL);
  EXPECT_EQ(ibv_memcpy_to_dm(dm, all - 4, source(), 8), EFAULT);
  EXPECT_EQ(ibv_memcpy_from_dm(target(), dm, -4, 8), EFAULT);
  EXPECT_EQ(ErrnoIfNull(ibv_reg_dm_mr(pd, dm, 0, 8, IBV_ACCESS_LOCAL_WRITE)), EINVAL);
  EXPECT_EQ(ErrnoIfNull(ibv_reg_dm_mr(pd, dm, 8, all, IBV_ACCESS_ZERO_BASED)), EINVAL);
  EXPECT_EQ(ibv_free_dm(dm), 0);
  EXPECT_NE(NewDm(all), nullptr);
}

// verbs_test.py runs it under --check, without which it would read freed memory.
TEST_F(Memory, DISABLED_FreedDeviceMemory) {
  ibv_dm* dm = NewDm(8);
  ASSERT_EQ(ibv_free_dm(dm), 0);
  EXPECT_EQ(ibv_memcpy_to_dm(dm, 0, source(), 8), EINVAL);
  EXPECT_EQ(ErrnoIfNull(ibv_reg_dm_mr(pd, dm, 0, 8, IBV_ACCESS_ZERO_BASED)), EINVAL);
}

TEST_F(Memory, AParentDomainStandsForItsPd) {
  ibv_td_init_attr thread = {};
  ibv_parent_domain_init_attr members = {ibv_alloc_pd(context), ibv_alloc_td(context, &thread)};
  pd = ibv_alloc_parent_domain(context, &members);
  ASSERT_NE(pd, nullptr);
  mr = ibv_reg_mr(members.pd, buffer.data(), buffer.size(), kAllAccess);
  ConnectPair();
  EXPECT_EQ(Execute(a, Request(IBV_WR_RDMA_WRITE, 100)), IBV_WC_SUCCESS);
  EXPECT_TRUE(Arrived(100));
  EXPECT_EQ(ibv_destroy_qp(a) + ibv_destroy_qp(b) + ibv_dereg_mr(mr), 0);

  ibv_cq_init_attr_ex init = {
      .cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = members.pd};
  EXPECT_EQ(ErrnoIfNull(ibv_create_cq_ex(context, &init)), EINVAL);
  init.parent_domain = pd;
  ibv_cq_ex* cq = ibv_create_cq_ex(context, &init);
  EXPECT_EQ(ibv_dealloc_pd(pd), EBUSY);
  EXPECT_EQ(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)), 0);
  EXPECT_EQ(ibv_dealloc_pd(members.pd), EBUSY);
  EXPECT_EQ(ibv_dealloc_td(members.td), EBUSY);
  EXPECT_EQ(ibv_dealloc_pd(pd), 0);
  EXPECT_EQ(ibv_dealloc_pd(members.pd) + ibv_dealloc_td(members.td), 0);
}

// Each engine counts its regions from 1, so in a new process these two have one number.
TEST_F(Memory, EachDeviceWatchesItsOwnPages) {
  int devices = 0;
  ibv_free_device_list(ibv_get_device_list(&devices));
  if (devices < 2) GTEST_SKIP() << "it needs --devices 2";
  ASSERT_NE(ibv_reg_mr(pd, Map(PROT_READ), kHalf, 0), nullptr);
  device_index = 1;
  SetUp();
  uint8_t* pages = Map(PROT_READ | PROT_WRITE);
  const ibv_mr* region = ibv_reg_mr(pd, pages, kHalf, kAllAccess);
  ConnectPair();
  Map(PROT_READ | PROT_WRITE, pages);
  EXPECT_EQ(WriteTo(AddressOf(pages), region->rkey, 8), IBV_WC_REM_ACCESS_ERR);
}

// rdma_core_test.py runs this under releases that have the verb.
TEST_F(Memory, ExtendedRegistration) {
  enum : uint64_t { kIova = 1, kAddress = 2, kFd = 4 };
  struct Init {
    size_t length;
    int access;
    uint64_t comp_mask, iova;
    void* address;
    uint64_t rest[8];
  } init = {kHalf, kAllAccess, kIova | kAddress, AddressOf(target()) % 4096, target()};
  auto* reg_mr_ex =
      reinterpret_cast<ibv_mr* (*)(ibv_pd*, Init*)>(dlsym(RTLD_DEFAULT, "ibv_reg_mr_ex"));
  if (!reg_mr_ex) GTEST_SKIP() << "before rdma-core 59";
  const ibv_mr* region = reg_mr_ex(pd, &init);
  ASSERT_NE(region, nullptr);
  ConnectPair();
  EXPECT_EQ(WriteTo(init.iova, region->rkey, 100), IBV_WC_SUCCESS);
  EXPECT_TRUE(Arrived(100));
  init.comp_mask = kIova;
  EXPECT_EQ(ErrnoIfNull(reg_mr_ex(pd, &init)), EINVAL);
  init.comp_mask = kFd;
  EXPECT_EQ(ErrnoIfNull(reg_mr_ex(pd, &init)), EOPNOTSUPP);
}

}  // namespace
}  // namespace softrvt::verbs_test
