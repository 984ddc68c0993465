import { describe, expect, it } from "vitest";
import { verdictOn } from "../../../src/tasks/math/equivalence.js";
import { grade } from "../../../src/tasks/math/grader.js";

/** A line has a gold answer, right answers and wrong ones, parted by "  |  ". Two spaces part the answers. */
const TABLE = String.raw`
25  |  025  +25  25.0  25.  \boxed{25}  $25  $\boxed{25}$  25%  2.5e1  50/2  5^2  **25**  \textbf{25}  The answer is 25.  |  25 or 26  25, 26  2,5  2 5  not 25  -25  25/0  0x19  \boxed{26} or \boxed{25}  25x  25 x  25!  24 = 25  x > 25
1000  |  1,000  1{,}000  1,000.00  \$1,000  1,\!000  1 000  10^3  1 thousand  |  1, 0  1.000  1000 million
1500  |  1.5 \times 10^{3}  1.5*10^3  |  1.5 \times 10^{2}
0.6666666667  |  2/3  \frac23  0.666667  0.\overline{6}  |  0.67  0.666666  3/4
1/3  |  0.333333  0.3333333333333333  3^{-1}  1:3  |  0.333  0.3333343
.0000672  |  6.72e-5  |  .0000671  0.000067  0
7/2  |  3\frac{1}{2}  3 1/2  3.5  \dfrac{-7}{-2}  \frac 7 2  |  3 \cdot \frac12  31/2
5  |  x = 5  2 + 3 = 5  f(2) = 5  \sqrt{25}  \log_2 32  \binom{5}{1}  |-5|  \lfloor 5.5 \rfloor  \{5\}  x \approx 5  |  4.9999999  5.0000001  \pm 5  5i  5\pi  5 pi  x = 4 = 5  (5, 5)
x = 5  |  5  5 = x  2x = 10  |  y = 5  x = -5  x < 5
18  |  18 \text{ dollars}  18 eggs  18\,\mathrm{cm}^2  18cm  18 \text{ km/h}  18^\circ  18 square units  18th  18^\circ C  |  18 \text{ or more}  18 is wrong  18 tenths  18 squared  eighteen  18 xyz
5 \text{ cm}  |  5  5 centimeters  |  5 \text{ km}  5\text{ cm}^2
25\%  |  25  0.25  \frac14  25 percent  |  0.25\%  2500
7  |  \sqrt[3]{343}  -\sqrt[3]{-343}  |  7 or 8  8 \text{ or } 7
4  |  2^2  (1+i)^2 \cdot (-2i)  |  4\sqrt{2}  4 + 10^{-90}
0  |  -0  \sin \pi  \ln 1  |  10^{-12}  1e-999  0.0000001  0/0  .  e^{-50}  9^{9^9}  2^{-9^9}
9007199254740993  |  2^{53} + 1  9,007,199,254,740,993  |  9007199254740992  9007199254740992.0  2^{53}
2^{1000}  |  4^{500}  |  2^{1000} + 1  2^{1000} + \sqrt{1}
9^{9^9}  |  9^{9^9}  |  9^{9^8}  \infty
120  |  5!  |  120!!!
3\sqrt{2}  |  \sqrt{18}  3 sqrt(2)  3√2  \frac{6}{\sqrt2}  4.242641  |  4.24  2\sqrt{3}
\frac{\sqrt{3}}{2}  |  \sin 60^\circ  \cos\frac{\pi}{6}  |  \sin 60
\frac{\pi}{2}  |  pi/2  \sin^{-1}(1)  0.5π  |  \frac{1}{2}
6+9i  |  9i + 6  3(2+3i)  6 + 9\mathrm{i}  |  6-9i  15  6
(a+5)(b+2)  |  ab + 2a + 5b + 10  |  (b+5)(a+2)  ab + 10
x  |  \frac{x^2}{x}  |  |x|  \sqrt{x^2}  X  y
2m  |  2 m  m + m  |  2
\cot x  |  \frac{\cos x}{\sin x}  |  \tan x
\sin 2x  |  2 \sin x \cos x  |  2\sin x
1  |  \sin^2 x + \cos^2 x  |  (-1)^n
\frac{n!}{n}  |  (n-1)!  |  n!
x_1 + x_2  |  x_2 + x_1  |  2x_1
y = 2x + 3  |  2x + 3  2x - y + 3 = 0  |  y = 2x - 3  y > 2x + 3
5x - 7y + 4 = 0  |  -10x + 14y = 8  |  0  0 = 0  x = x
x + y < 2  |  2 > y + x  -x - y > -2  |  x + y > 2  x + y \le 2  -x - y < -2
(3, 4]  |  \left(3,4\right]  3 < x \le 4  4 \geq x > 3  x \in (3,4]  \{x \mid 3 < x <= 4\}  |  (3, 4)  [3, 4]  3, 4  3 < x < 4
x \ge 2  |  [2, \infty)  2 \le x  [2, inf)  |  (2, \infty)  x \le 2  2
(-\infty, 1) \cup (2, \infty)  |  (2, +\infty) \cup (-\infty, 1)  x < 1 \text{ or } x > 2  |  (2, \infty)  \mathbb{R}
(1,100)  |  1, 100  (x, y) = (1, 100)  x = 1, y = 100  \langle 1, 100 \rangle  |  (100, 1)  1100  \{1, 100\}
(6,31,-1)  |  [6, 31, -1]  |  (6,31,-1]  (6,31)
\frac43  |  \frac{4}{3}  |  \frac431
(1, 2), (3, 4)  |  (3,4) \text{ and } (1,2)  |  (1, 2)  (1, 3), (2, 4)
-2,1  |  1, -2  \{1, -2\}  x = 1 \text{ or } x = -2  \boxed{1} and \boxed{-2}  |  1  -2.1  -2, 1, 0
\{1\pm\sqrt{5},-2\}  |  -2, 1+\sqrt5, 1-\sqrt5  |  1+\sqrt5, -2
\emptyset  |  \{\}  \varnothing  |  0  \{0\}
\begin{pmatrix} 1/2 & 0 \\ 1 & -1 \end{pmatrix}  |  \begin{bmatrix} .5&0\\1&-1\\ \end{bmatrix}  \frac12 \left(\begin{array}{cc} 1&0\\2&-2 \end{array}\right)  |  \begin{pmatrix} 1/2 & 1 \\ 0 & -1 \end{pmatrix}  (1/2, 0, 1, -1)  \begin{vmatrix} .5&0\\1&-1 \end{vmatrix}
\begin{pmatrix} 1 \\ 2 \end{pmatrix}  |  (1, 2)  |  (2, 1)  \begin{pmatrix} 1 & 2 \end{pmatrix}
52_8  |  52_{8}  52  |  52_9  42
\text{Evelyn}  |  Evelyn  evelyn.  \textbf{Evelyn}  |  Evenly  not Evelyn  Evelyn or Carla
\text{(B)}  |  B  (b)  \text{B}  |  C  B, C
3:30  |  03:30  3:30 PM  t = 3:30  |  1:10  0.1  \frac{1}{10}  3:31  7:70
1:10  |  1/10  10:100  |  3:30
2:3  |  10:15  \frac23  |  3:2
3:30 pm  |  3:30 \text{ p.m.}  |  1:10 pm  3:30 am
1:2:3  |  2:4:6  \frac12 : 1 : \frac32  10:20:30  a:b:c = 1:2:3  |  1:3:2  \frac{1}{6}  1:6  1:2:3:4  1, 2, 3  1:-2:3
1:20:30  |  01:20:30  |  2:40:60 pm  1:30:20  \frac{1}{600}
C  |  \boxed{\text{C: granite}}  \boxed{\textbf{(C) } 12}  \boxed{C)}  C. granite  (C) A and B  Option C  |  D: granite  (B) 12  (C) or (D)  C) D)  C: 1, D: 2  C or D  C:D  Cat  (C)^2
\textbf{(C) } 12  |  C  (C) 12  12  |  D  13  (D) 12
E. coli  |  e. coli  |  E
9  |  $\boxed 9$  \boxed9  \boxed{9}. I put it in \boxed{} as asked.  ９  |  \boxed 9/2  \boxed 91  \boxed{}  \boxed{9} then \boxed 8
1½  |  1.5  \frac32  |  5.5
four  |  4  Four  |  5
4:30 \text{ p.m.}  |  4:30 p.m.  |  4:30 \text{ a.m.}  2:15 \text{ p.m.}
`;

it.each(
  TABLE.trim()
    .split("\n")
    .map((line) => line.split("  |  ")),
)("the gold answer %s", (gold, right, wrong) => {
  expect(right.split("  ").filter((answer) => !verdictOn(answer, gold).isRight)).toEqual([]);
  expect(wrong.split("  ").filter((answer) => verdictOn(answer, gold).isRight)).toEqual([]);
});

describe("the time limit", () => {
  it("is not needed for a tower of powers", () =>
    expect(grade("9^{9^9}", "1", 60)).resolves.toMatchObject({ isRight: false }));

  it("ends the work, and the next answer is graded", async () => {
    const slow = `1 + 0(${Array(30).fill("(x+2900)!/(y+2900)!").join("+")})`;
    const [late, next] = await Promise.all([grade(slow, "1", 0.2), grade("2/2", "1")]);
    expect([late, next.isRight]).toEqual([{ isRight: false, fits: false }, true]);
    const before = process.cpuUsage();
    await new Promise((resolve) => setTimeout(resolve, 300));
    expect(process.cpuUsage(before).user).toBeLessThan(100_000);
  });
});
