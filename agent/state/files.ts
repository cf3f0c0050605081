/** The agent's own files. Any of them may be missing, cut short or garbage, and the disk may refuse every write. */
import fs from 'node:fs';
import writeFileAtomic from 'write-file-atomic';

export function readState(stateDir: string, name: string): string {
  try {
    return fs.readFileSync(`${stateDir}/${name}`, 'utf8');
  } catch {
    return '';
  }
}

export function parseState(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** By default readable by all: any user may run the reports. */
export function writeState(
  stateDir: string,
  name: string,
  text: string,
  options: { mode?: number; fsync?: boolean } = {},
): void {
  fs.mkdirSync(stateDir, { recursive: true, mode: 0o755 });
  writeFileAtomic.sync(`${stateDir}/${name}`, text, { mode: 0o644, fsync: false, ...options });
}
