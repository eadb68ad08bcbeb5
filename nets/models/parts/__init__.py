"""The built-in blocks, samplers and fusions, which `nets.models.registry` names."""
