"""A file that defines the name CcInfo cannot see Bazel's own, so this one gives it another."""

BuiltInCcInfo = CcInfo
