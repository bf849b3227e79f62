/* The provider registers itself from a constructor, so it exports nothing. */
{
  local: *;
};
