"""weir beside its peers. tools/compare installs, builds and then runs this package."""
