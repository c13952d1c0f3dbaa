"""The selector's language model: loading it, its (IA)³ sites, tokenising, the per-row loss."""
