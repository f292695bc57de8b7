// A stand-in for the few driver calls that the Python harness makes. Its one kernel adds 1 to a number.
#include <stddef.h>

static long total, captured, graphs[8], made;
static void* capturing;
static int broken;

void add_one(void* stream) { capturing && stream == capturing ? ++captured : ++total; }
long get(void) { return total; }
void set(long value) { total = value; }

int cuInit(int flags) { return 0; }
int cuCtxGetCurrent(void** context) { return *context = &total, 0; }
int cuCtxSynchronize(void) { return broken = capturing ? 900 : 0; }
int cuGetErrorString(int status, const char** text) { return *text = "not permitted while capturing", 0; }
int cuEventCreate(void** event, int flags) { return 0; }
int cuEventRecord(void* event, void* stream) { return 0; }
int cuEventElapsedTime(float* milliseconds, void* start, void* end) { return *milliseconds = 1, 0; }
int cuProfilerStart(void) { return 0; }
int cuProfilerStop(void) { return 0; }
int cuStreamBeginCapture_v2(void* stream, int mode) { return capturing = stream, captured = 0; }
int cuStreamEndCapture(void* stream, long** graph) {
  capturing = NULL;
  *graph = &graphs[made++];
  **graph = captured;
  return broken;
}
int cuGraphGetNodes(long* graph, void* nodes, size_t* count) { return *count = *graph, 0; }
int cuGraphInstantiateWithFlags(long** replay, long* graph, unsigned long long flags) { return *replay = graph, 0; }
int cuGraphLaunch(long* replay, void* stream) { return total += *replay, 0; }
