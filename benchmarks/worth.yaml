# yaml-language-server: $schema=../search_spaces/schema.json
# Eight varied changes, for a quick run and for one ten times as long. See worth.py.
name: worth
question: What does each of eight changes do?
seeds: 3
factors:
  change:
    none: {}
    anchor-free: {model.head: anchor-free}
    simam: {model.attention: [{kind: simam, at: neck.p3}]}
    half-width: {model.width: 0.125}
    silu: {model.activation: SiLU}
    nwd: {loss.box: nwd}
    no-mosaic: {augment.mosaic: 0}
    vertical-flip: {augment.flip_vertical: 0.5}
    adamw: {train.recipe: short}
