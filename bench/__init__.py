"""rayledger and KubeRay, measured in turn on the development cluster. docs/benchmarks.md gives the method."""
