"""Files on disks, in buckets and on web servers. It knows nothing of studies.

Each kind of server has a client of its own. obstore 0.12 cannot stand for them: it hangs in a
forked process, cannot delete folder markers, and reads neither index pages nor the GCS emulator.
"""
