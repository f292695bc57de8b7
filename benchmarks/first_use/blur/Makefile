NVCCFLAGS = -O2 -lineinfo -arch=sm_90
REAL ?= double
REREAD ?= 0

blur: main.o tone.o
	nvcc $(NVCCFLAGS) $^ -o $@

%.o: %.cu tone.h
	nvcc $(NVCCFLAGS) -DREAL=$(REAL) -DREREAD=$(REREAD) -c $<

clean:
	rm -f blur *.o
