"""Forwards to the provider built into Bazel."""

load(":built_in.bzl", "BuiltInCcInfo")

CcInfo = BuiltInCcInfo
