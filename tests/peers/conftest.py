from importlib.util import find_spec

# CI's last step installs PyTorch, and test_others.py fails there if that did not work.
collect_ignore = ["scripts", *([] if find_spec("torch") else ["test_dataloader.py"])]
