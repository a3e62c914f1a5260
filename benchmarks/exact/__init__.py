"""How many simulator runs it takes to reach the exact posterior, for this library and its peers."""
