"""The collectives of a fit on a cluster: Dask's comms between hosts, NCCL between GPUs."""
