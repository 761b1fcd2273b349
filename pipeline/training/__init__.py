"""A fit on a Dask frame: `fitting` and `attempt` steer from the client, and `rank` runs on each worker."""
