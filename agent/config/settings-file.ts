import fs from 'node:fs';
import { messageOf } from '../text/errors.js';
import { UsageError } from './usage-error.js';

const MAX_FILE_BYTES = 16 * 2 ** 20;

/** Reads and parses one of a scheduler's own files. Any failure is a `UsageError` that names the file. */
export function readSettingsFile<Result>(file: string, parse: (bytes: Buffer) => Result): Result {
  try {
    const stat = fs.statSync(file);
    if (!stat.isFile() || stat.size > MAX_FILE_BYTES) {
      throw new Error('it must be a regular file of at most 16 MiB');
    }
    return parse(fs.readFileSync(file));
  } catch (error) {
    throw error instanceof UsageError ? error : new UsageError(`${file}: ${messageOf(error).split('\n')[0] ?? ''}`);
  }
}

export function readSettingsText(file: string): string {
  return readSettingsFile(file, (bytes) => new TextDecoder().decode(bytes));
}
