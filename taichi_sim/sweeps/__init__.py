"""Many runs or jobs, here or on a cluster, and one table of what came of them."""
