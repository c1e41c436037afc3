"""`python -m echo_bench` is `echo-bench`."""

from echo_bench.cli.app import main

main()
