"""The sites as the coordinator meets them: transport, membership, screening and sums."""
