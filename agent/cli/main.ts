#!/usr/bin/env node
import { createRequire } from 'node:module';
import { CommanderError } from 'commander';
import { UsageError } from '../config/usage-error.js';
import { messageOf, printable } from '../policy/wording.js';
import { createProgram } from './program.js';

const { version } = createRequire(import.meta.url)('../../package.json') as { version: string };

// `tasklogs status | head` is not a failure.
process.stdout.on('error', (error: NodeJS.ErrnoException) => process.exit(error.code === 'EPIPE' ? undefined : 1));
process.stderr.on('error', () => undefined);

try {
  await createProgram(version).parseAsync();
} catch (error) {
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : 2;
  else {
    for (const line of messageOf(error).split('\n')) process.stderr.write(`tasklogs: ${printable(line)}\n`);
    process.exitCode = error instanceof UsageError ? 2 : 1;
  }
}
