#include "provider/xrc/domains.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "net/fault/random.h"
#include "provider/link/local_socket.h"
#include "provider/log.h"

namespace softrvt::provider::xrc {
namespace {

// A shared domain's number is its notice: a hash, above the subject.
constexpr int kSubjectBits = 3;
constexpr uint64_t kSubject = rvt::Raw(NoticeBoard::Subject::kXrcDomains);

// Keeps other processes from looking for a domain until we have looked and posted. Its holder may
// have been stopped, so the wait is bounded.
class Turnstile {
 public:
  explicit Turnstile(rvt::Xrcd domain) {
    constexpr int kPatienceMs = 1000;
    const std::string name = "softrvt-xrcd-" + std::to_string(rvt::Raw(domain));
    for (int waited = 0; waited < kPatienceMs; ++waited) {
      name_.Reset(local::Listen(name, SOCK_STREAM));
      if (name_.valid() || errno != EADDRINUSE) return;
      usleep(1000);
    }
  }

 private:
  shim::PrivateFd name_;
};

}  // namespace

bool Domains::IsShared(rvt::Xrcd domain) { return rvt::Raw(domain) & kSubject; }

rvt::Xrcd Domains::OpenPrivate() { return rvt::Xrcd{++private_domains_ << kSubjectBits}; }

int Domains::Open(const struct stat& file, int flags, rvt::Xrcd& domain) {
  const uint64_t hash = net::Random::From({scope_, file.st_dev, file.st_ino}).Next();
  const uint64_t notice = hash >> (kSubjectBits + 1) << kSubjectBits | kSubject;
  domain = rvt::Xrcd{notice};
  if (const int error = board_.Open()) return error;
  const Turnstile turnstile(domain);
  const bool exists = !board_.Read(notice, kSubjectBits).empty();
  if (exists && (flags & O_EXCL)) {
    return Refuse(EINVAL, "ibv_open_xrcd: O_EXCL, and the file has a domain");
  }
  if (!exists && !(flags & O_CREAT)) {
    return Refuse(EAGAIN, "ibv_open_xrcd: no O_CREAT, and the file has no domain");
  }
  if (const int error = board_.Post(notice)) return error;
  ++openings_[domain];
  return 0;
}

void Domains::Close(rvt::Xrcd domain) {
  if (!IsShared(domain) || --openings_[domain] > 0) return;
  openings_.erase(domain);
  board_.Withdraw(rvt::Raw(domain));
}

}  // namespace softrvt::provider::xrc
