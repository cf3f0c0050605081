import { Command } from 'commander';

export function createProgram(version: string): Command {
  return new Command('tasklogs').version(version).exitOverride();
}
