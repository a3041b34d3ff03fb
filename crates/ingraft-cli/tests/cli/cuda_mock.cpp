// A mock of libcuda, libcublas and libnvrtc, so that the real program runs its CUDA path on the CPU.
// It follows NVIDIA's documentation, and is stricter where that detects bugs in the caller:
//
// - "Compiling" builds the same source that NVRTC would get, with `cuda_mock_threads.h` before it.
// - Each allocation starts as NaN and ends at a guard page.
// - A graph runs its nodes in the order furthest from that of their capture.
// - A call fails unless the context is current on its thread.
//
// Its compute capability is 8.0, so Hopper's fused InfoNCE is tested only on a real GPU.
//
// CUDA_MOCK_MEMORY limits the free bytes. CUDA_MOCK_SKIP names a kernel that does nothing.
// CUDA_MOCK_DRIVER is the driver's version. The counters go to the file CUDA_MOCK_COUNTERS.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <mutex>
#include <regex>
#include <string>
#include <vector>

namespace {
enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, NOT_FOUND = 500 };
enum { CAPTURE_UNSUPPORTED = 900, CUBLAS_INVALID_VALUE = 7 };
enum { R_32F = 0, R_16BF = 14, COMPUTE_32F = 68 };

using Work = std::function<void()>;
// Copies a kernel's arguments.
using Kernel = Work (*)(unsigned block_count, void** arguments);

struct Node {
    Work work;
    std::vector<size_t> dependencies;
};
using Graph = std::vector<Node>;

struct Stream {
    Graph* capture = nullptr;
    // A node's handle is its index.
    std::vector<size_t> last_nodes;
};

struct Counters : std::map<std::string, size_t> {
    ~Counters() {
        if (!getenv("CUDA_MOCK_COUNTERS")) return;
        std::ofstream file(getenv("CUDA_MOCK_COUNTERS"));
        for (auto& [name, count] : *this) file << name << " " << count << "\n";
    }
} counters;

thread_local void* current_context;
std::mutex mutex;
std::map<char*, size_t> allocations;
size_t used_bytes;
const size_t PAGE_SIZE = sysconf(_SC_PAGESIZE);

size_t get_number(const char* variable, size_t fallback) {
    return getenv(variable) ? std::stoull(getenv(variable)) : fallback;
}
size_t round_to_pages(size_t bytes) { return (bytes + PAGE_SIZE - 1) / PAGE_SIZE * PAGE_SIZE; }

// Runs `work` synchronously, and adds `amount` to a counter.
int execute_work(Stream* stream, const char* counter, size_t amount, const Work& work) {
    if (!current_context) return INVALID_CONTEXT;
    if (stream->capture) return CAPTURE_UNSUPPORTED;
    std::lock_guard lock(mutex);
    counters[counter] += amount;
    return work(), SUCCESS;
}

int launch_work(Stream* stream, const Work& work) {
    if (!stream->capture) return execute_work(stream, "launches", 1, work);
    stream->capture->push_back({work, stream->last_nodes});
    stream->last_nodes = {stream->capture->size() - 1};
    return SUCCESS;
}

float read_entry(const void* entries, int type, size_t index) {
    if (type == R_32F) return static_cast<const float*>(entries)[index];
    const unsigned bits = static_cast<const unsigned short*>(entries)[index] << 16;
    float value;
    return memcpy(&value, &bits, 4), value;
}

void write_entry(void* entries, int type, size_t index, float value) {
    unsigned bits;
    memcpy(&bits, &value, 4);
    if (type == R_32F) static_cast<float*>(entries)[index] = value;
    else static_cast<unsigned short*>(entries)[index] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
}

extern "C" {
int cuInit(unsigned) { return SUCCESS; }
int cuDriverGetVersion(int* version) { return *version = get_number("CUDA_MOCK_DRIVER", 13000), SUCCESS; }
int cuDeviceGet(int* device, int) { return *device = 0; }
int cuDeviceGetName(char* name, int size, int) { return strncpy(name, "Mock", size), SUCCESS; }
// 75 and 76 are the compute capability. The others are the multiprocessors and memory pools.
int cuDeviceGetAttribute(int* value, int attribute, int) { return *value = attribute == 75 ? 8 : attribute != 76, SUCCESS; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &mutex, SUCCESS; }
int cuCtxGetCurrent(void** context) { return *context = current_context, SUCCESS; }
int cuCtxSetCurrent(void* context) { return current_context = context, SUCCESS; }
int cuMemGetInfo_v2(size_t* free, size_t* total) { return *free = *total = 1 << 30, SUCCESS; }
int cuStreamCreate(Stream** stream, unsigned) { return *stream = new Stream, SUCCESS; }
int cuStreamSynchronize(Stream* stream) { return execute_work(stream, "synchronizations", 1, [] {}); }

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
    return execute_work(stream, "uploaded_bytes", bytes, [=] { memcpy(to, from, bytes); });
}
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
    return execute_work(stream, "downloaded_bytes", bytes, [=] { memcpy(to, from, bytes); });
}

int cuMemAllocAsync(char** address, size_t bytes, Stream* stream) {
    *address = nullptr;
    const int status = execute_work(stream, "allocations", 1, [=] {
        if (used_bytes + bytes > get_number("CUDA_MOCK_MEMORY", 1 << 30)) return;
        const size_t size = round_to_pages(bytes);
        char* pages = (char*)mmap(0, size + PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        // Only cuBLAS's workspaces are larger, and this mock never touches them.
        if (size < 64 << 20) memset(pages, 0xff, size);
        mprotect(pages + size, PAGE_SIZE, PROT_NONE);
        used_bytes += allocations[*address = pages + size - bytes] = bytes;
    });
    return status == SUCCESS && !*address ? OUT_OF_MEMORY : status;
}

int cuMemFreeAsync(char* address, Stream* stream) {
    return execute_work(stream, "frees", 1, [=] {
        const size_t bytes = allocations.at(address), size = round_to_pages(bytes);
        munmap(address + bytes - size, size + PAGE_SIZE);
        allocations.erase(address);
        used_bytes -= bytes;
    });
}

int cuStreamBeginCapture_v2(Stream* stream, int) { return *stream = {new Graph, {}}, SUCCESS; }
int cuStreamEndCapture(Stream* stream, Graph** graph) { return *graph = stream->capture, *stream = {}, SUCCESS; }
int cuStreamUpdateCaptureDependencies_v2(Stream* stream, size_t* nodes, void*, size_t count, unsigned flags) {
    // The symbol came with CUDA 12.3.
    if (get_number("CUDA_MOCK_DRIVER", 13000) < 12030) abort();
    stream->last_nodes.assign(nodes, nodes + count);
    return stream->capture && flags == 1 ? SUCCESS : INVALID_VALUE;
}
int cuStreamGetCaptureInfo_v3(Stream* stream, int*, void*, void*, const size_t** nodes, void*, size_t* count) {
    return *nodes = stream->last_nodes.data(), *count = stream->last_nodes.size(), SUCCESS;
}
int cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
    return *executable = new Graph(*graph), SUCCESS;
}
int cuGraphDestroy(Graph* graph) { return delete graph, SUCCESS; }
int cuGraphExecDestroy(Graph* executable) { return delete executable, SUCCESS; }
int cuGraphLaunch(Graph* executable, Stream* stream) {
    return execute_work(stream, "graph_launches", 1, [&graph = *executable] {
        std::vector<bool> is_done(graph.size());
        const auto has_run = [&](size_t node) { return bool(is_done[node]); };
        for (size_t node = graph.size(); node-- > 0;) {
            const auto& dependencies = graph[node].dependencies;
            if (is_done[node] || !std::all_of(dependencies.begin(), dependencies.end(), has_run)) continue;
            graph[node].work();
            is_done[node] = true;
            node = graph.size();
        }
    });
}

int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0, SUCCESS; }
// A program is the path of a shared library, and so is its "machine code".
int nvrtcCreateProgram(std::string** program, const char* text, const char*, int, void*, void*) {
    std::string source = text, binders;
    const std::regex kernel("\nKERNEL (\\w+)");
    for (std::sregex_iterator match(source.begin(), source.end(), kernel), end; match != end; ++match)
        binders += match->format("extern \"C\" Work bind_$1(unsigned n, void** a) { return bind_kernel($1, n, a); }\n");
    *program = new std::string(MOCK_DIRECTORY "/kernels-" + std::to_string(std::hash<std::string>()(source)));
    if (access((*program)->c_str(), F_OK)) std::ofstream(**program + ".cpp") << source << binders;
    return SUCCESS;
}
int nvrtcCompileProgram(std::string* program, int, void*) {
    const std::string build = "c++ -std=c++17 -O2 -shared -fPIC -Wl,-Bsymbolic -fsanitize=alignment "
                              "-fsanitize-undefined-trap-on-error -fno-strict-aliasing -include '" THREADS_HEADER
                              "' -o '" + *program + "' '" + *program + ".cpp'";
    if (access(program->c_str(), F_OK) && system(build.c_str())) abort();
    return SUCCESS;
}
int nvrtcGetCUBINSize(std::string* program, size_t* size) { return *size = program->size() + 1, SUCCESS; }
int nvrtcGetCUBIN(std::string* program, char* code) { return strcpy(code, program->c_str()), SUCCESS; }
int nvrtcDestroyProgram(std::string** program) { return delete *program, SUCCESS; }

int cuModuleLoadData(void** module, const char* code) {
    return (*module = dlopen(code, RTLD_NOW)) ? SUCCESS : INVALID_VALUE;
}
int cuModuleGetFunction(Kernel* function, void* module, const char* name) {
    *function = (Kernel)dlsym(module, ("bind_" + std::string(name)).c_str());
    if (getenv("CUDA_MOCK_SKIP") && !strcmp(getenv("CUDA_MOCK_SKIP"), name))
        *function = [](unsigned, void**) -> Work { return [] {}; };
    return *function ? SUCCESS : NOT_FOUND;
}
int cuLaunchKernel(Kernel function, unsigned block_count, unsigned, unsigned, unsigned block_size, unsigned,
                   unsigned, unsigned, Stream* stream, void** arguments, void*) {
    if (block_count == 0 || block_size != 256) return INVALID_VALUE;
    return launch_work(stream, function(block_count, arguments));
}

int cublasGetProperty(int attribute, int* value) { return *value = attribute == 0 ? 13 : 1, SUCCESS; }
// A handle holds its stream.
int cublasCreate_v2(Stream*** handle) { return *handle = new Stream*, SUCCESS; }
int cublasSetStream_v2(Stream** handle, Stream* stream) { return *handle = stream, SUCCESS; }
int cublasSetMathMode(Stream**, int) { return SUCCESS; }
int cublasSetWorkspace_v2(Stream**, size_t address, size_t) { return address % 256 ? CUBLAS_INVALID_VALUE : 0; }

// C = op(A) op(B) in column-major order, where op(A) is m × k.
int cublasGemmEx(Stream** handle, int transa, int transb, int m, int n, int k, const float* alpha,
                 const void* A, int a_type, int lda, const void* B, int b_type, int ldb,
                 const float* beta, void* C, int c_type, int ldc, int compute, int) {
    const bool has_valid_types = a_type == b_type && (c_type == R_32F || a_type == R_16BF) && compute == COMPUTE_32F;
    if (!has_valid_types || *alpha != 1 || *beta != 0 || lda < (transa ? k : m) || ldb < (transb ? n : k) || ldc < m)
        return CUBLAS_INVALID_VALUE;
    return launch_work(*handle, [=] {
        for (size_t j = 0; j < (size_t)n; j++)
            for (size_t i = 0; i < (size_t)m; i++) {
                float sum = 0;
                for (size_t l = 0; l < (size_t)k; l++)
                    sum += read_entry(A, a_type, transa ? l + i * lda : i + l * lda) *
                           read_entry(B, b_type, transb ? j + l * ldb : l + j * ldb);
                write_entry(C, c_type, i + j * ldc, sum);
            }
    });
}
}
