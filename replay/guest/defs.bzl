"""How the code that runs inside a job's processes is compiled."""

# It runs before libc and any sanitizer have started, and inside signal handlers.
GUEST_COPTS = [
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-sanitize=all",
    "-fno-stack-protector",
    "-fno-threadsafe-statics",
    "-U_FORTIFY_SOURCE",
]
