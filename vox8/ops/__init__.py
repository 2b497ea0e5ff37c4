"""The operations that models are written in. `plain` is their specification; `triton` is the same, fused."""
