# TensorRT-LLM reports its counters only with these.
return_perf_metrics: true
enable_iter_perf_stats: true
