interface:
  display_name: "Run agents in sandboxes"
  short_description: "Delegate tasks to sandboxed agents"
  default_prompt: "Use $run-agents-in-sbx to delegate this task, and report the host's verdict."
policy:
  allow_implicit_invocation: true
