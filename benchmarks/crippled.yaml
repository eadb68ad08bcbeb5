# A check on the verdicts: one variant learns far too slowly, and one differs by next to nothing.
name: crippled
question: Is a real loss told apart from a change that does not matter?
seeds: 5
quick: {seeds: 5, train.recipe: short, train.image_size: 160, train.epochs: 16}
factors:
  change:
    none: {}
    crippled: {train.lr: 0.0002}
    simam: {model.attention: [{kind: simam, at: 76}]}
