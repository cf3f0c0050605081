import { Command } from 'commander';
import { defineHistory } from './history/commands.js';

export function createProgram(version: string): Command {
  const program = new Command('tasklogs').version(version).exitOverride();
  defineHistory(program);
  return program;
}
