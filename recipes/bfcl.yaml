# Teaches Granite 350M to call functions. Set BFCL_DATA to the folder of BFCL's files, as examples/bfcl.ts explains.
model: ibm-granite/granite-4.0-350m
task: examples/bfcl.ts
out: runs/bfcl

max_answer_tokens: 256
max_steps: 30
