"""Times tremula beside its peers. `bench/run` is the way in."""
