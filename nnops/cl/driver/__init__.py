"""Everything that calls into an OpenCL driver: devices, programs, launches, memory and transfers."""
