import { loadConfig } from '../config/load.js';
import { UsageError } from '../config/usage-error.js';
import { readState } from '../state/files.js';
import { ADDRESS_FILE } from '../web/token.js';
import { print } from './output.js';

export function ui(options: { config?: string }): void {
  const { file, http, stateDir } = loadConfig(options.config);
  if (!http) {
    throw new UsageError(
      `${file}: http: the page is off; write "http": { "listen": "127.0.0.1:9713" }, and start the daemon again`,
    );
  }
  const address = readState(stateDir, ADDRESS_FILE).trim();
  if (!address) {
    throw new Error(
      `cannot read ${stateDir}/${ADDRESS_FILE}: the daemon must be running, and only its user may read that`,
    );
  }
  print(address);
}
