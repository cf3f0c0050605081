// The packages promise to need only what RHEL 8 has. A distribution's own Node, or a newer addon, would break that.
import { execFileSync } from 'node:child_process';

const BASE_LIBRARY = /^(ld-linux-.*|lib(c|dl|m|pthread|rt|gcc_s|stdc\+\+))\.so\.\d+$/;
const NEWEST_SYMBOLS = { GLIBC: '2.28', GLIBCXX: '3.4.25', CXXABI: '1.3.11' };

export function checkPortable(binary) {
  const text = execFileSync('readelf', ['--dynamic', '--version-info', '--wide', binary], {
    encoding: 'utf8',
    env: { ...process.env, LC_ALL: 'C' },
    maxBuffer: 2 ** 26,
  });
  const libraries = [...text.matchAll(/\(NEEDED\).*\[(.*)\]/g)].map(([, name]) => name);
  const versions = [...text.matchAll(/Name: (GLIBC|GLIBCXX|CXXABI)_([\d.]+)/g)];
  const lacking = [
    ...libraries.filter((name) => !BASE_LIBRARY.test(name)),
    ...versions
      .filter(([, family, version]) => version.localeCompare(NEWEST_SYMBOLS[family], 'en', { numeric: true }) > 0)
      .map(([, family, version]) => `${family}_${version}`),
  ];
  if (lacking.length > 0) {
    throw new Error(
      `${binary} needs ${lacking.join(', ')}, which a node with only glibc 2.28 lacks; build with a Node from nodejs.org`,
    );
  }
}
