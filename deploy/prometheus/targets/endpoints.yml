# One address for each server, however many replicas it has: any of them answers for all.
- targets: ["endpoints:8000"]
