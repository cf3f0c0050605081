import { loadConfig } from '../../config/load.js';
import { UsageError } from '../../config/usage-error.js';
import type { Config } from '../../model/config.js';
import type { HistorySettings } from '../../model/history-settings.js';
import type { CommonOptions } from '../output.js';

export function loadSettings(options: CommonOptions): HistorySettings {
  return historyOf(loadConfig(options.config));
}

export function historyOf({ file, history }: Config): HistorySettings {
  if (!history) {
    throw new UsageError(`${file}: history is off; write "history": { "incoming": "DIR", "done": "DIR" }`);
  }
  return history;
}
