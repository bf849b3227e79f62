// Stands in for libFuzzer's main, so that any compiler can replay a corpus.
#include <fstream>
#include <iterator>
#include <vector>

#include "tests/fuzz/fuzz.h"

int main(int argc, char** argv) {
  softrvt::fuzz::Check(argc > 1, "there are files to replay");
  for (const char* path : std::span(argv + 1, argc - 1)) {
    std::fprintf(stderr, "%s\n", path);
    std::ifstream file(path, std::ios::binary);
    softrvt::fuzz::Check(file.is_open(), "the file can be read");
    const std::vector<uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
    LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
  }
}
