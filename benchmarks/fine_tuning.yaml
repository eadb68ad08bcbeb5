# One epoch of fine-tuning, where the shock of an edit shows most. After the demo, run:
#   python -m orchestrator.sweep benchmarks/fine_tuning.yaml --set model.weights=WEIGHTS
name: fine-tuning
question: Does an edit cost a trained model its accuracy?
quick: {seeds: 5, train.epochs: 1}
seeds: 5
factors:
  edit:
    none: {}
    se: {model.attention: [{kind: se, at: neck.p3}]}
    simam: {model.attention: [{kind: simam, at: backbone.elan1}]}
    c2f: {model.blocks: [{at: neck.p3, kind: c2f}]}
