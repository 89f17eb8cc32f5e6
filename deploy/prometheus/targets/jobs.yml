# Each machine that may run a job, with its BOLDCAST_METRICS_PORT, as in ["node01:9464", "node02:9464"].
- targets: []
