"""Files on disks, in buckets and on web servers. It knows nothing of studies."""
