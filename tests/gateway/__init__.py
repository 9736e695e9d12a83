"""A package, so that the services that these tests share stop when they end."""
