import type { Command } from 'commander';

/** Adds a command with `--config`, and the examples that its `--help` ends with. */
export function define(parent: Command, signature: string, description: string, ...examples: string[]): Command {
  return parent
    .command(signature)
    .description(description)
    .option('-c, --config <file>', 'the configuration file')
    .addHelpText('after', `\nExamples:\n${examples.map((example) => `  tasklogs ${example}`).join('\n')}`);
}

/** The same, with `--json`. */
export function defineReport(parent: Command, signature: string, description: string, ...examples: string[]): Command {
  return define(parent, signature, description, ...examples).option('--json', 'print JSON Lines');
}

/** An action that imports its module only when it runs, which keeps every other command's start quick. */
export function lazy<Name extends string>(
  load: () => Promise<Record<NoInfer<Name>, (...args: never[]) => unknown>>,
  name: Name,
): (...args: unknown[]) => Promise<void> {
  return async (...args) => {
    await (await load())[name](...(args as never[]));
  };
}
