IBVERBS_PRIVATE_98 {
  global: *verbs_*; ibv_*;
};
