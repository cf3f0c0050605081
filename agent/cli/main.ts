#!/usr/bin/env node
import { createRequire } from 'node:module';
import { CommanderError } from 'commander';
import { UsageError } from '../config/usage-error.js';
import { messageOf } from '../text/errors.js';
import { printable } from '../text/printable.js';
import { createProgram } from './program.js';

const { version } = createRequire(import.meta.url)('../../package.json') as { version: string };

// `tasklogs status | head` is not a failure.
process.stdout.on('error', (error: NodeJS.ErrnoException) => process.exit(error.code === 'EPIPE' ? undefined : 1));
process.stderr.on('error', () => undefined);

try {
  await createProgram(version).parseAsync();
} catch (error) {
  // As a health check, 2 would tell Nagios "critical".
  const format = process.argv.includes('health')
    ? /hadoop|nagios/.exec(process.argv.join(' ').split('--format')[1] ?? '')?.[0]
    : '';
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 || format === 'hadoop' ? 0 : format ? 3 : 2;
  } else {
    for (const line of messageOf(error).split('\n')) {
      process.stderr.write(`tasklogs: ${printable(line)}\n`);
    }
    process.exitCode = error instanceof UsageError ? 2 : 1;
  }
}
