// The loops of loops.py, compiled. A test holds the two to the same results.

#include <stdint.h>

void relax(int64_t edges, const int32_t* order, const int32_t* source, const int32_t* target, const int64_t* weight,
           int64_t* time, int32_t* via) {
  for (int64_t position = 0; position < edges; ++position) {
    const int64_t arrival = time[source[position]] + weight[order[position]];
    if (arrival > time[target[position]]) {
      time[target[position]] = arrival;
      via[target[position]] = position;
    }
  }
}

int64_t walk_back(int64_t node, int64_t nodes, const int32_t* source, const int32_t* via, int32_t* path) {
  int64_t length = 0;
  for (; length < nodes && via[node] >= 0; node = source[via[node]]) path[length++] = via[node];
  return length;
}
