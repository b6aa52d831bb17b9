"""`apply`: a proposal to show and agree to, and then its execution."""
