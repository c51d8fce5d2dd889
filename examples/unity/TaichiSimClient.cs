// A client of `taichi-sim serve`. It needs Newtonsoft.Json, and nothing of Unity.

using System;
using System.IO;
using System.Net.WebSockets;
using System.Text;
using System.Threading;
using System.Threading.Tasks;
using Newtonsoft.Json;
using Newtonsoft.Json.Linq;

namespace TaichiSim
{
    /// <summary>The server refused a message, or the simulation diverged.</summary>
    public class ServerException : Exception
    {
        public ServerException(string message) : base(message) { }
    }

    public class Message
    {
        public JObject Json;
        /// <summary>In a state: all points' coordinates [m], one point after another.</summary>
        public float[] Positions;
        /// <summary>In a state after `surfaces`: x, y and z of each deforming vertex [m].</summary>
        public float[] Vertices;
    }

    /// <summary>Await each call before the next one of the same kind, sending or receiving.</summary>
    public class Client : IDisposable
    {
        readonly ClientWebSocket socket = new ClientWebSocket();
        readonly byte[] chunk = new byte[1 << 16];

        public JObject Scene { get; private set; }

        public async Task Connect(string address)
        {
            await socket.ConnectAsync(new Uri(address), CancellationToken.None);
            Scene = (await Receive()).Json;
            if ((int)Scene["protocol"] != 1)
                throw new ServerException("The server speaks another version of the protocol.");
        }

        /// <summary>Returns the state one frame later. The controls map paths to values.</summary>
        public async Task<Message> Step(object controls = null)
        {
            await Send(new { type = "step", controls = controls ?? new JObject() });
            var state = await Receive();
            while ((bool)state.Json["is_playing"]) state = await Receive(); // It is from before a `pause`.
            return state;
        }

        public Task Send(object message)
        {
            var bytes = new ArraySegment<byte>(Encoding.UTF8.GetBytes(JsonConvert.SerializeObject(message)));
            return socket.SendAsync(bytes, WebSocketMessageType.Text, true, CancellationToken.None);
        }

        public async Task<Message> Receive()
        {
            var message = new Message { Json = JObject.Parse(Encoding.UTF8.GetString(await ReceiveBytes())) };
            var type = (string)message.Json["type"];
            if (type == "error") throw new ServerException((string)message.Json["message"]);
            if (type == "state")
            {
                message.Positions = await ReceiveNumbers();
                if ((bool)message.Json["has_vertices"]) message.Vertices = await ReceiveNumbers();
            }
            return message;
        }

        public void Dispose() { socket.Dispose(); }

        async Task<float[]> ReceiveNumbers()
        {
            var bytes = await ReceiveBytes();
            var numbers = new float[bytes.Length / sizeof(float)];
            Buffer.BlockCopy(bytes, 0, numbers, 0, bytes.Length); // Unity's platforms are little-endian.
            return numbers;
        }

        async Task<byte[]> ReceiveBytes()
        {
            var whole = new MemoryStream();
            WebSocketReceiveResult part;
            do
            {
                part = await socket.ReceiveAsync(new ArraySegment<byte>(chunk), CancellationToken.None);
                if (part.MessageType == WebSocketMessageType.Close)
                    throw new IOException("The server closed the connection: " + part.CloseStatusDescription);
                whole.Write(chunk, 0, part.Count);
            } while (!part.EndOfMessage);
            return whole.ToArray();
        }
    }

    /// <summary>From the scene's right-handed axes to Unity's left-handed ones, by mirroring z.</summary>
    public static class LeftHanded
    {
        public static float[] Point(float x, float y, float z) { return new[] { x, y, -z }; }

        /// <summary>A quaternion is x, y, z and w.</summary>
        public static float[] Rotation(float[] q) { return new[] { -q[0], -q[1], q[2], q[3] }; }

        /// <summary>A mirror turns a triangle over, so two of its corners change places.</summary>
        public static int[] Triangles(JToken faces)
        {
            var rows = faces.ToObject<int[][]>();
            var corners = new int[3 * rows.Length];
            for (var at = 0; at < corners.Length; at++) corners[at] = rows[at / 3][(3 - at % 3) % 3];
            return corners;
        }
    }
}
