// The loops of loops.py, compiled. A test holds the two to the same results.

#include <stdint.h>

void relax(int64_t edges, const int64_t* order, const int64_t* source, const int64_t* target, const int64_t* weight,
           int64_t* time, int64_t* via) {
  for (int64_t position = 0; position < edges; ++position) {
    const int64_t arrival = time[source[position]] + weight[order[position]];
    if (arrival > time[target[position]]) {
      time[target[position]] = arrival;
      via[target[position]] = position;
    }
  }
}

int64_t walk_back(int64_t node, int64_t nodes, const int64_t* source, const int64_t* via, int64_t* path) {
  int64_t length = 0;
  for (; length < nodes && via[node] >= 0; node = source[via[node]]) path[length++] = via[node];
  return length;
}
