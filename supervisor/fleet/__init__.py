"""Many agents on Fly.io, each an app of its own. Fly holds all the state, and we keep none."""
