name: width
question: Does a wider network classify the spirals better?
trainer: {kind: function, call: "function:main"}
metric: accuracy
settings: {width: 3, lr: 0.01, epochs: 9}
factors:
  width: {narrow: {}, wide: {width: 64}}
