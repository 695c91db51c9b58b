// NVRTC, on the host's compiler. An image is its length and then a shared library.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "machine.h"

namespace {

enum { SUCCESS = 0, INVALID_OPTION = 5, COMPILATION = 6 };
constexpr int ARCHITECTURES[] = {75, 80, 90};

struct Program {
  std::string source, log, image;
  bool is_native = false;
};

std::string contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// oarlock starts each kernel's line with `KERNEL name(`.
std::string entries(const std::string& source) {
  std::string lines, marker = "\nKERNEL ";
  for (size_t at = 0; (at = source.find(marker, at)) != source.npos;) {
    at += marker.size();
    lines += "STAND_IN_ENTRY(" + source.substr(at, source.find('(', at) - at) + ")\n";
  }
  return lines;
}

bool compile(Program& program) {
  std::string folder = std::filesystem::temp_directory_path() / "stand-in-XXXXXX";
  if (!mkdtemp(folder.data())) return false;
  std::string source = folder + "/kernel.cc", library = folder + "/kernel.so", log = folder + "/log";
  std::ofstream(source) << program.source << "\n" << entries(program.source);
  std::vector<const char*> words{COMPILER,   "-std=c++17", "-O2",   "-w",           "-ffp-contract=off", "-fno-math-errno",
                                 "-shared",  "-fPIC",      "-s",    "-fno-exceptions", "-nostdinc",      "-include",
                                 PRELUDE,    source.c_str(), "-o",  library.c_str(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), 0101, 0600);
  pid_t child;
  if (!posix_spawn(&child, COMPILER, &actions, nullptr, const_cast<char**>(words.data()), environ)) {
    while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;
  }
  posix_spawn_file_actions_destroy(&actions);
  std::string image = contents(library);
  uint64_t size = image.size();
  program.log = contents(log);
  program.image = std::string(reinterpret_cast<char*>(&size), sizeof size) + image;
  std::filesystem::remove_all(folder);
  return size > 0;
}

int give(const std::string& text, char* out) { return memcpy(out, text.data(), text.size()), SUCCESS; }

}  // namespace

extern "C" {

const char* nvrtcGetErrorString(int code) { return code == COMPILATION ? "NVRTC_ERROR_COMPILATION" : "NVRTC_ERROR_INVALID_OPTION"; }
int nvrtcVersion(int* major, int* minor) { return *major = 12, *minor = 8, SUCCESS; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = std::size(ARCHITECTURES), SUCCESS; }
int nvrtcGetSupportedArchs(int* out) { return memcpy(out, ARCHITECTURES, sizeof ARCHITECTURES), SUCCESS; }

int nvrtcCreateProgram(Program** program, const char* source, const char*, int, const char* const*, const char* const*) {
  return *program = new Program{source, "", ""}, SUCCESS;
}

int nvrtcDestroyProgram(Program** program) { return delete *program, SUCCESS; }

int nvrtcCompileProgram(Program* program, int count, const char* const* options) {
  bool has_target = false;
  for (int i = 0; i < count; i++) {
    for (int known : ARCHITECTURES) {
      program->is_native |= options[i] == "--gpu-architecture=sm_" + std::to_string(known);
      has_target |= program->is_native || options[i] == "--gpu-architecture=compute_" + std::to_string(known);
    }
  }
  stand_in::add_to("compilations");
  return !has_target ? INVALID_OPTION : compile(*program) ? SUCCESS : COMPILATION;
}

int nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size() + 1, SUCCESS; }
int nvrtcGetProgramLog(Program* program, char* out) { return give(program->log + '\0', out); }
// As in NVIDIA's, a virtual architecture has no cubin.
int nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->is_native ? program->image.size() : 0, SUCCESS; }
int nvrtcGetCUBIN(Program* program, char* out) { return give(program->is_native ? program->image : "", out); }
int nvrtcGetPTXSize(Program* program, size_t* size) { return *size = program->image.size(), SUCCESS; }
int nvrtcGetPTX(Program* program, char* out) { return give(program->image, out); }

}  // extern "C"
