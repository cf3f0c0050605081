export interface HistorySettings {
  incoming: string;
  done: string;
  maxFilesPerDirectory: number;
  shortNames: boolean;
  retainFor: number;
}
