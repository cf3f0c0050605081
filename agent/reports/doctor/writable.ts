import fs from 'node:fs';
import path from 'node:path';
import { messageOf } from '../../text/errors.js';
import { error, type Finding, ok } from './finding.js';

export function checkWritable(directory: string): Finding {
  let existing = directory;
  while (!fs.existsSync(existing)) {
    existing = path.dirname(existing);
  }
  try {
    fs.accessSync(existing, fs.constants.W_OK | fs.constants.X_OK);
    if (!fs.statSync(existing).isDirectory()) {
      throw new Error(`${existing} is not a directory`);
    }
    return ok('permissions', `${directory} ${existing === directory ? 'is writable' : 'can be created'}`);
  } catch (failure) {
    return error(
      'permissions',
      `${directory} cannot be written: ${messageOf(failure)}`,
      'Run as root, or choose another directory.',
    );
  }
}
